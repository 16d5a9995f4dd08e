"""amdgpuctl doctor."""

from argparse import Namespace

from amdgpuctl import arguments


def register(commands: arguments.Commands) -> None:
    about = "find the first broken link between the PCI bus and the scheduler"
    added = arguments.command(commands, "doctor", about, run, query=True)
    group = added.add_argument_group(
        "on the host, where the plugin's settings are not the defaults"
    )
    for flag in ("--device-plugin-dir", "--pod-resources-dir", "--cdi-dir"):
        group.add_argument(flag, metavar="DIR", help="as the plugin has it")
    added.set_defaults(remote=remote, fleet=fleet)


def run(chosen: Namespace) -> int:
    from amdgpuctl.doctor import chain, on_node

    return chain.conclude(on_node.examine(arguments.host(chosen), _flags(chosen)), chosen.output)


def remote(chosen: Namespace) -> int:
    from amdgpuctl.doctor import chain, from_cluster

    return chain.conclude(from_cluster.examine(chosen, _flags(chosen)), chosen.output)


def fleet(chosen: Namespace) -> int:
    from amdgpuctl.doctor import from_cluster

    return from_cluster.survey(chosen)


def _flags(chosen: Namespace) -> list[str]:
    names = ("device_plugin_dir", "pod_resources_dir", "cdi_dir")
    return [f"--{n.replace('_', '-')}={value}" for n in names if (value := getattr(chosen, n))]
