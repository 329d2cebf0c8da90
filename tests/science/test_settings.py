import tomllib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from splitrange.errors import InputError
from splitrange.settings.loading import every_key, flatten
from splitrange.settings.writing import to_toml
from splitrange_orchestrator.experiment.prepare import prepare
from splitrange_orchestrator.presets import PRESETS

KEYS = [key for key, _ in every_key()]


def problems(*assignments, source="demo"):
    with pytest.raises(InputError) as refusal:
        prepare(source, assignments)
    return refusal.value.problems


@pytest.mark.parametrize(
    ("assignments", "message"),
    [
        ("model.cutt=3", "model.cutt is not a setting; did you mean model.cut?"),
        ("lr=0.1", "did you mean train.lr?"),
        ("attack=none", "did you mean attack.name?"),
        ("zzz=1", "`splitrange presets demo` lists them all"),
        ("rounds", "write it as KEY=VALUE"),
        ("rounds=true", "not a switch"),
        ("rounds=2.5", "rounds = 2.5: it must be a valid integer"),
        ("train.lr=0,01", "train.lr = '0,01': it must be a valid number"),
        ("train.lr_drops=0.3,0.6", "a list, such as"),
        ("train.lr_drops=[0.5,nan]", "train.lr_drops = [0.5, nan]"),
        ("attack.alpha_data_free=[0.8,0.6]", "smaller bound first"),
        ("attack.name=emgn", "choose one of: none, emgan"),
        ("model.cut=11", "model.cut = 11, but vgg11 has 11 layers; choose 1 to 10"),
        ("data.train_samples=6001", "fashion-sample has 6000; choose 1 to 6000"),
        ("data.test_samples=2001", "fashion-sample has 2000; choose 1 to 2000"),
        ("clients.samples=1500 attack.samples=1", "need 6001 training images, but there are 6000"),
        ("attack.samples=5999", "need 6003 training images"),
        ("clients.count=2 attack.start_round=2", "only 2 of the clients.minimum = 3"),
        ("clients.per_round=2", "below clients.minimum = 3"),
        ("clients.per_round=6", "there are 5 clients"),
        ("attack.start_round=4 rounds=3", "would never join"),
        ("attack.generators=0", "nothing to send"),
        ("attack.queries=1535", "pays for no round, which takes 1536"),
        ("attack.name=softtrain-me", "learns from real images"),
        ("attack.name=linear-head", "set model.cut = 10"),
        ("attack.name=gm-me attack.auxiliary=fashion-sample", "would not be data-free"),
        ("attack.name=gm-me attack.auxiliary=absent.npz", "attack.auxiliary = "),
        ("attack.surrogate_start_round=19", "would learn nothing"),
        ("attack.samples=700 attack.classes=1", "attack.classes = 1 leaves 600 images"),
        ("train.frozen_rounds=18", "leaves none of the 18 rounds to train"),
        ("mode=federated defence.client=local-heads", "has no split server"),
        ("defence.reply=peer-check clients.per_round=2 clients.minimum=2", "needs 3 in a round"),
        ("data.partition=classes data.class_share=0.2", "nobody would hold the others"),
        (
            "data.partition=dirichlet data.dirichlet_alpha=0.001 clients.count=50",
            "no image; raise data.dirichlet_alpha",
        ),
        ("data.size=1025", "set it to 8 to 1024"),
        ("model.cut=layer2.conv", "vgg11 has 11 layers; choose 1 to 10"),
        ("model.cut=3.1", "before a name such as 3.1, write model."),
        ("model.weights=absent.pth", "no such file"),
        ("data.partition=natural", "names no sites"),
        ("data.layout=site/patient", "such as site/class"),
        ("data.mean=[0.1,0.2,0.3]", "data.channels comes to 1"),
        ("data.channels=4", "they can become 1 or 3"),
        ("data.deviation=58", "on a scale of 0 to 1"),
        ("data.classes=a,b", "'T-shirt/top' is not in data.classes"),
        ("data.source=imagenet12", "set it to your own copy"),
        ("train.class_weights=[1,19]", "there are 10 classes"),
        ("mode=federated inversion.attack=decoder", "choose ig instead"),
        ("inversion.attack=decoder inversion.proxy=fashion-sample", "has images of data.source"),
        ("audit.defences=magic", "choose one of"),
        ("data.crop=20", "choose 0 to 14"),
        ("data.source=absent.npz", "no such file"),
        ("train.device=cuda:63", "choose auto or cpu"),
        ("encryption.fraction=10", "less than or equal to 1"),
        ("encryption.noise=1", "choose a fraction between 0 and 1"),
        ("model.name=convnet model.cut=4", "convnet has 4 layers; choose 1 to 3"),
        ("mode=federated attack.name=emgan", "set attack.name = none"),
        ("mode=federated defence.reply=loss-dispatch", "needs a split server"),
        ("defence.client=soteria", "set model.cut = 9, or mode = federated"),
        ("defence.client=soteria,outpst", "choose none, or one or a list of: local-heads"),
        ("rounds=0 attack.name=none", "leaves nothing to do"),
        ("rounds=0 inversion.attack=ig", "no round to attack"),
        ("inversion.attack=analytic", "set model.name = mlp"),
        ("inversion.attack=ig inversion.batch_size=3", "no multiple of inversion.batch_size = 3"),
        ("inversion.attack=ig data.size=256 inversion.images=32 inversion.batch_size=32", "choose 1 to 16"),
        ("inversion.attack=ig clients.samples=1", "the clients can give 4"),
        ("inversion.attack=ig mode=federated data.size=16", "one value a channel at 16 pixels"),
        # A conflict with the default that stands in for a bad value is not the user's.
        ("rounds=x attack.start_round=30", "rounds = 'x'"),
    ],
)
def test_one_mistake_gives_one_message_with_its_fix(assignments, message):
    (problem,) = problems(*assignments.split())
    assert message in problem


@pytest.mark.parametrize("text", ['["dp", "Outpost"]', "[dp,outpost]", "outpost, dp", "dp,none,outpost,dp"])
def test_a_list_of_defences_reads_as_a_shell_leaves_it(text, tmp_path):
    settings = prepare("demo", [f"defence.client={text}"]).settings
    assert settings.defence.client == ("outpost", "dp")
    (tmp_path / "settings.toml").write_text(to_toml(settings), "utf-8")
    assert prepare(str(tmp_path / "settings.toml"), []).settings == settings


def test_federated_mode_needs_no_other_key():
    settings = prepare("demo", ["mode=federated", "model.name=resnet50"]).settings
    assert (settings.attack.name, settings.model.width, settings.encryption.fraction) == ("none", 64, 1)


@pytest.mark.parametrize("value", ["nan", "inf", "-1"])
def test_no_key_takes_a_number_that_is_not_finite_or_is_negative(value):
    found = problems(*(f"{key}={value}" for key in KEYS))
    # Those are names, and are looked for only by what needs them.
    assert [key for key in KEYS if not any(it.startswith(f"{key} = ") for it in found)] == [
        "data.imagenet",
        "attack.auxiliary",
        "inversion.proxy",
        "audit.cuts",
    ]


@given(st.sampled_from(KEYS), st.text(max_size=12) | st.integers().map(str) | st.floats().map(str))
def test_any_text_is_taken_or_refused_by_name(key, text):
    try:
        prepare("demo", [f"{key}={text}"])
    except InputError as error:
        assert key in str(error)  # noqa: PT017


@pytest.mark.parametrize("preset", PRESETS)
def test_resolved_settings_have_every_key_and_read_back_the_same(preset, tmp_path):
    settings = prepare(
        preset, ["data.source=fashion-sample", "data.train_samples=auto", "data.test_samples=auto"]
    ).settings
    (tmp_path / "settings.toml").write_text(to_toml(settings), "utf-8")
    assert sorted(flatten(tomllib.loads(to_toml(settings)))) == sorted(KEYS)
    assert prepare(str(tmp_path / "settings.toml"), []).settings == settings


@pytest.mark.parametrize(
    "text",
    [
        '\ufeffrounds = 3\r\n[attack]\r\nname = "none"\r\n',
        'rounds = "3"  # a comment\nattack.name = " None "',
        "rounds = 3.0\nattack = { name = 'none' }\n\n\n",
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, text):
    (tmp_path / "mine.toml").write_bytes(text.encode())
    settings = prepare(str(tmp_path / "mine.toml"), []).settings
    assert (settings.rounds, settings.attack.name) == (3, "none")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"rounds = \n", "line 1"),
        (b"rounds = 3 # \x81\x8d", "not text in UTF-8"),
        (b"#" * 2**21, "over 1 MiB"),
        (b"", "sets nothing"),
    ],
    ids=["syntax", "encoding", "size", "empty"],
)
def test_an_unreadable_file_is_named_with_its_cause(tmp_path, content, cause):
    (tmp_path / "mine.toml").write_bytes(content)
    (problem,) = problems(source=str(tmp_path / "mine.toml"))
    assert "mine.toml" in problem
    assert cause in problem


def test_a_path_in_a_file_starts_from_that_files_folder(tmp_path, stripes):
    np.savez(tmp_path / "my data.npz", **stripes)
    (tmp_path / "mine.toml").write_text('data.source = "my data.npz"')
    assert prepare(str(tmp_path / "mine.toml"), []).settings.data.source == str(tmp_path / "my data.npz")


def test_the_papers_preset_has_the_papers_counts(tmp_path):
    np.savez(
        tmp_path / "blank.npz",
        **{f"x_{split}": np.full((n, 8, 8), n % 256, np.uint8) for split, n in (("train", 50_000), ("test", 10))},
        **{f"y_{split}": np.arange(count) % 10 for split, count in (("train", 50_000), ("test", 10))},
    )
    counts = prepare("emgan-cifar10", [f"data.source={tmp_path / 'blank.npz'}"]).counts
    assert (counts.clients, counts.per_round, counts.samples_each, counts.steps) == (5, 5, 12_500, 196)
