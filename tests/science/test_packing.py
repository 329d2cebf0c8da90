"""Two values in a slot: the sum is the same to the bit, or it is sent again."""

import numpy as np
import pytest
import torch
from conftest import require_backend
from hypothesis import given
from hypothesis import strategies as st
from tenseal import sealapi

from command import read_rounds
from splitrange.catalogue import BACKENDS
from splitrange.encryption.blocks import BLOCK_VALUES, decrypt_blocks, encrypt_blocks
from splitrange.encryption.cipher import SLOTS, open_cipher
from splitrange.encryption.encoding import Encoding
from splitrange.encryption.packing import PairForecast, lane_limit, widest_modulus
from splitrange.encryption.slot_layout import SlotLayout
from splitrange.encryption.sums import EncryptedSum
from splitrange.errors import ChecksumError, LostError
from splitrange.settings.schema import MAX_CLIENTS, EncryptionSettings
from splitrange_orchestrator.federation.calls import Federation


def paired_total(backend, vectors, paired_blocks):
    cipher = open_cipher(EncryptionSettings(backend=require_backend(backend)), modulus=widest_modulus(len(vectors)))
    running = EncryptedSum(cipher)
    for vector in vectors:
        running.add(list(encrypt_blocks(cipher, vector, paired_blocks)))
    return decrypt_blocks(cipher, list(running.blocks()), vectors.shape[1], len(vectors), paired_blocks)


def summing_to(total, clients, random):
    """Each client's own values are far past what half a slot holds."""
    vectors = random.integers(-(2**28), 2**28, (clients, len(total)))
    vectors[0] += total - vectors.sum(0)
    return vectors


def test_every_roster_has_a_prime_that_seal_can_batch_with():
    for modulus in map(widest_modulus, range(1, MAX_CLIENTS + 2)):
        assert (sealapi.Modulus(modulus).is_prime(), modulus % (2 * SLOTS)) == (True, 1)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("clients", "values"), [(2, 2 * BLOCK_VALUES), (5, 5 * SLOTS), (100, 2 * SLOTS)])
def test_paired_sums_are_exact_up_to_the_limit(backend, clients, values):
    random, limit = np.random.default_rng(0), lane_limit(widest_modulus(clients))
    total = random.integers(-limit, limit, values, endpoint=True)
    total[:4], total[BLOCK_VALUES:][:4] = [limit, limit, -limit, -limit], [limit, -limit, limit, -limit]
    found = paired_total(backend, summing_to(total, clients, random), values // (2 * BLOCK_VALUES))
    np.testing.assert_array_equal(found, total)


@given(st.dictionaries(st.integers(0, 2 * BLOCK_VALUES - 1), st.integers(-9, 9).filter(bool), min_size=1, max_size=6))
def test_any_overflow_of_half_a_slot_fails_the_checksum(multiples):
    total = np.zeros(2 * BLOCK_VALUES, np.int64)
    total[list(multiples)] = np.array([*multiples.values()]) * (lane_limit(widest_modulus(3)) + 1)
    with pytest.raises(ChecksumError):
        paired_total("tenseal", summing_to(total, 3, np.random.default_rng(0)), 1)


LAYERS = torch.nn.Sequential(*(torch.nn.Linear(100, width) for width in (90, 3, 200, 170)))


@given(st.sets(st.integers(0, 7)), st.sampled_from([0, 0.3, 1]))
def test_stowing_loses_nothing_and_pairs_only_what_was_chosen(paired, share):
    encoding = Encoding(LAYERS)
    mask = np.random.default_rng(0).random(encoding.values) < share
    slot_layout, numbers, back = (
        SlotLayout(encoding, mask, paired),
        np.arange(encoding.values),
        np.full(encoding.values, -1),
    )
    slot_layout.from_slots(stowed := slot_layout.to_slots(numbers), back)
    np.testing.assert_array_equal(back, np.where(mask, numbers, -1))
    chosen = {number for tensor in paired for number in numbers[encoding.places[tensor]]}
    assert set(stowed[: 2 * BLOCK_VALUES * slot_layout.load.paired_blocks]) <= chosen


def test_only_large_tensors_whose_last_sums_were_small_are_paired():
    forecast = PairForecast(encoding := Encoding(LAYERS))
    everything, total = np.ones(encoding.values, bool), np.zeros(encoding.values, np.int64)
    assert forecast.choose(5, everything) == []
    total[encoding.places[4].start] = -lane_limit(widest_modulus(5))
    forecast.follow(total, 5)
    assert forecast.choose(5, everything) == [0, 6]
    assert forecast.choose(2, everything) == [0, 4, 6]
    assert forecast.choose(5, ~everything) == []


# In round 3 an update is suddenly far larger than any before it.
SURGE = """
from splitrange.defences.client import ClientDefence

class Surge(ClientDefence):
    rounds = 0

    def on_update(self, update, encoding):
        self.rounds += 1
        if self.rounds == 3:
            update[encoding.places[2].start :][:5000:1000] += 1
"""


@pytest.fixture
def surging(tmp_path):
    (tmp_path / "surge.py").write_text(SURGE)
    model = {"mode": "federated", "attack.name": "none", "model.name": "mlp", "model.width": 128}
    return model | {"defence.client": f"{tmp_path}/surge.py:Surge", "rounds": 4, "train.lr": 0.01}


@pytest.mark.parametrize(
    "changes",
    [{"encryption.backend": "tenseal"}, {"mode": "split", "model.cut": 2, "encryption.fraction": 0.9}],
    ids=["whole", "partial"],
)
def test_pairs_save_bytes_and_change_no_bit_even_when_they_overflow(services, surging, tmp_path, changes):
    services.run(clear := tmp_path / "clear", surging | changes | {"encryption.fraction": 0})
    services.run(out := tmp_path / "out", surging | changes)
    assert (out / "target.safetensors").read_bytes() == (clear / "target.safetensors").read_bytes()
    assert [(it["resent"], it["unaveraged"]) for it in read_rounds(out)] == [(n == 3, None) for n in (1, 2, 3, 4)]
    alone, paired, resent, wary = (it["bytes"]["updates"] for it in read_rounds(out))
    assert paired < 0.65 * alone
    assert paired < wary < alone < resent


@pytest.mark.parametrize("is_lost", [False, True])
async def test_a_sum_is_never_opened_again_without_one_of_its_clients(services, surging, monkeypatch, is_lost):
    upload_again = Federation.upload_again

    async def without_one(federation, message, clients, on_fault):
        if is_lost:
            await on_fault(clients[0], LostError("gone"))
        await federation._client(clients[0]).DropUpdate(message.id)
        return await upload_again(federation, message, clients, on_fault)

    monkeypatch.setattr(Federation, "upload_again", without_one)
    async with services.configured(surging | {"clients.count": 4}) as run:
        await run.play(1)
        _, before = await run.play(2)
        with pytest.raises(Exception, match="gone" if is_lost else "fails its checksum"):
            await run.play(3)
        torch.testing.assert_close(await run.half("aggregator", 3), before, atol=0, rtol=0)
