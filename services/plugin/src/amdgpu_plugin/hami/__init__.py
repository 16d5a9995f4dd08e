"""Serving HAMi's scheduler, which chooses devices itself and tells the plugin in annotations."""
