"""The amdgpu-plugin command."""

import gc


def main() -> None:
    # Pods wait for the first device list, and imports leave next to nothing to collect.
    gc.disable()
    from amdcore import service
    from amdgpu_plugin.settings import PluginSettings
    from amdgpu_plugin.startup import start

    gc.freeze()
    gc.enable()
    about = "Advertises AMD GPUs to the kubelet, allocates them to pods and labels the node."
    service.run("plugin", about, PluginSettings, start)


if __name__ == "__main__":
    main()
