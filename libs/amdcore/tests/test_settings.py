"""Settings from flags, the environment and files as people save them."""

import codecs
from dataclasses import dataclass

import pytest

from amdcore import documents, settings, values
from amdcore.errors import BadInput
from amdcore.settings import Settings, setting


@dataclass(frozen=True)
class Example(Settings):
    naming_strategy: str = setting("single", values.one_of("single", "mixed"), "how")
    wait: float = setting(0.0, values.seconds, "how long", flags=("pulse",), env=("PULSE",))
    cdi: bool = setting(False, values.boolean, "whether")
    exclude: tuple[str, ...] = setting((), values.words, "which")


def load(*argv, **environ):
    return settings.load(Example, argv, environ)


@pytest.fixture
def config(tmp_path):
    def write(content):
        (tmp_path / "config").write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        return f"--config={tmp_path / 'config'}"

    return write


def test_a_flag_beats_the_environment_beats_the_file(config):
    file = config("wait: 1")
    assert load(file).wait == 1
    assert load(file, PULSE="2").wait == 2
    assert load(file, PULSE="2", AMDGPU_WAIT="3").wait == 3
    assert load("--wait=1m30s", file, AMDGPU_WAIT="3").wait == 90
    assert load(AMDGPU_CONFIG=file.partition("=")[2], AMDGPU_WAIT="").wait == 1


def test_flags_in_gos_spelling():
    flags = "-pulse 10 -naming_strategy=mixed -cdi -logtostderr -v 5 -exclude a --exclude=b,c"
    assert load(*flags.split()) == Example(
        naming_strategy="mixed", wait=10, cdi=True, exclude=("a", "b", "c")
    )
    assert not load("-cdi=false", AMDGPU_CDI="true").cdi


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (
            ["--naming-stratgy=mixed"],
            "unknown flag '--naming-stratgy'; did you mean '--naming-strategy'",
        ),
        (["--naming-strategy=mix"], "--naming-strategy: unknown value 'mix'; did you mean 'mixed'"),
        (["--wait"], "--wait needs a value"),
        (["--wait=-1"], "--wait: expected seconds"),
        (["--wait=nan"], "--wait: expected seconds"),
        (["--cdi", "false"], "unexpected argument 'false'"),
        (["--listen=9100"], "--listen: expected HOST:PORT"),
        (["--config=/nowhere/config.yaml"], "/nowhere/config.yaml: No such file"),
    ],
)
def test_bad_flags_are_named(argv, message):
    with pytest.raises(BadInput, match=message):
        load(*argv)


CLEAN = "version: 1\nnaming-strategy: mixed\ncdi: true\nexclude: [0000:05:00.0, 0x74a1]\n"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        codecs.BOM_UTF8 + CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.encode("utf-16"),
        CLEAN.replace(": ", ":\xa0").replace("1\n", "1.0\n", 1),
        f"---\n# mine\n{CLEAN}wait:\n---\n",
        "namingStrategy: Mixed \ncdi: 'Yes'\nexclude: 0000:05:00.0, 0x74a1",
        '{\n\t"naming_strategy": "mixed",\n\t"cdi": true,\n'
        '\t"exclude": ["0000:05:00.0", "0x74a1"]\n}',
    ],
)
def test_a_file_as_people_save_it(config, content):
    found = load(config(content))
    assert (found.naming_strategy, found.cdi, found.exclude) == (
        "mixed",
        True,
        ("0000:05:00.0", "0x74a1"),
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("exclued: a", "unknown key 'exclued'; did you mean 'exclude'"),
        ("cdi: true\ncdi: false", "line 2: key 'cdi' appears twice"),
        ('{"cdi": true, "cdi": false}', "key 'cdi' appears twice"),
        ("wait: 1\npulse: 2", "'wait' and 'pulse' are the same setting"),
        ("cdi: maybe", "cdi: expected true or false"),
        ("cdi: [a]", "cdi: expected a single value"),
        ("version: 2", "version '2' is not known"),
        ("- cdi", "expected `key: value` pairs"),
        ("cdi: true\n\twait: 1", "line 2: YAML needs spaces, not a tab"),
        ('{"cdi": true\n"wait": 1}', "line 2"),
        ('// mine\n{\n"cdi": true\n}', "line 1: a comment must start with #"),
        ("cdi: true\n---\nwait: 1", "several YAML documents"),
        (b"cdi: true\nexclude: caf\xe9", "line 2 is not UTF-8"),
        pytest.param("#" * (documents.SIZE_LIMIT + 1), "larger than the limit", id="huge"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
        ("exclude: &a [*a]", "nested too deeply"),
        (
            "a0: &a0 [x, x]\n"
            + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "more than",
        ),
    ],
)
def test_a_bad_file_is_named_with_the_place(config, content, message):
    with pytest.raises(BadInput, match=f"config: .*{message}"):
        load(config(content))


def test_yaml_merge_keys():
    merged = documents.parse(b"base: &base {a: 1, b: 2}\nown: {<<: *base, b: no}", "test")
    assert merged["own"] == {"a": "1", "b": "no"}
