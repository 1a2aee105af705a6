import pytest

from tests.fuzzing.fuzzer import Fuzzer
from tests.fuzzing.mutations import SECTOR_BYTES

VARIANTS_PER_SAMPLE = 3


@pytest.fixture(scope="module")
def fuzzer(tmp_path_factory):
    with Fuzzer(tmp_path_factory.mktemp("fuzzing")) as fuzzer:
        yield fuzzer


def test_commands_accept_intact_samples_and_survive_damaged_variants(fuzzer):
    statuses = set()
    for index, (name, path) in enumerate(fuzzer.samples.items()):
        outcomes = fuzzer.run_commands(name, path.read_bytes())
        assert [outcome for outcome in outcomes if outcome.status != "accepted"] == [], name
        for seed in range(index * VARIANTS_PER_SAMPLE, (index + 1) * VARIANTS_PER_SAMPLE):
            outcomes = fuzzer.run_variant(name, seed)[1]
            assert [outcome for outcome in outcomes if outcome.is_failure] == [], (name, seed)
            statuses |= {outcome.status for outcome in outcomes}
    assert statuses == {"accepted", "rejected"}


def test_commands_reject_zeroed_sector_in_global_heap(fuzzer):
    content = fuzzer.samples["released-dataset.h5"].read_bytes()
    heap = content.index(b"GCOL")
    for start in range(heap + 16, heap + 3 * SECTOR_BYTES, SECTOR_BYTES):
        damaged = content[:start] + bytes(SECTOR_BYTES) + content[start + SECTOR_BYTES :]
        for outcome in fuzzer.run_commands("released-dataset.h5", damaged):
            assert outcome.status == "rejected", outcome


def test_reconstruct_rejects_invalid_matlab_element_type(fuzzer):
    content = bytearray(fuzzer.samples["version-5.mat"].read_bytes())
    content[content.index(b"frames") + 8] = 0
    (outcome,) = fuzzer.run_commands("version-5.mat", content)
    assert outcome.status == "rejected" and "damaged" in outcome.detail


@pytest.mark.parametrize(
    ("marker", "offset", "value"),
    [
        (b"format\0\0\x19", 9, 0x03),  # the kind of a variable-length type
        (b"format\0\0\x19", 43, 0xF0),  # the high byte of a string's length
        (b"simulated\0", 16, 0x19),  # a Boolean attribute's type class
        (b"\x03\0\x28\0\x01\0\0\0\x18\x02", 8, 0x19),  # a Boolean array's type class
    ],
)
def test_commands_reject_invalid_variable_length_field(fuzzer, marker, offset, value):
    content = bytearray(fuzzer.samples["released-dataset.h5"].read_bytes())
    content[content.index(marker) + offset] = value
    for outcome in fuzzer.run_commands("released-dataset.h5", content):
        assert outcome.status == "rejected" and "invalid" in outcome.detail, outcome


def test_reconstruct_rejects_truncated_denoiser(fuzzer):
    content = fuzzer.samples["denoiser.safetensors"].read_bytes()[:-1]
    (outcome,) = fuzzer.run_commands("denoiser.safetensors", content)
    assert outcome.status == "rejected" and "FFDNet" in outcome.detail
