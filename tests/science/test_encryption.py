import copy
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from splitrange.catalogue import SCHEMES, installed_backends
from splitrange.encryption.blocks import BLOCK_VALUES, clear_blocks, decrypt_blocks, encrypt_blocks
from splitrange.encryption.cipher import PLAIN_MODULUS, SLOTS, open_cipher, require_128_bit_security
from splitrange.encryption.encoding import Encoding
from splitrange.encryption.slot_layout import SlotLayout
from splitrange.encryption.sums import EncryptedSum, RunningSum
from splitrange.errors import DivergedError, ProtocolError
from splitrange.models.halves import snapshot
from splitrange.settings.schema import MAX_CLIENTS, EncryptionSettings
from tools import output_of

HALF = PLAIN_MODULUS // 2
CIPHERS = [EncryptionSettings(backend=it, scheme=scheme) for it in installed_backends() for scheme in SCHEMES]


def encrypted_total(encryption, vectors):
    """Each party has a cipher of its own, and only the key service's holds the secret."""
    key_service = open_cipher(encryption)
    client, aggregator = (
        open_cipher(encryption, key_service.public_key),
        open_cipher(encryption, key_service.public_key),
    )
    running = EncryptedSum(aggregator)
    for vector in vectors:
        running.add(list(encrypt_blocks(client, vector)))
    return decrypt_blocks(key_service, list(running.blocks()), len(vectors[0]), len(vectors))


def model_of(values):
    """A module with batch-norm buffers, a 0-dimensional integer one among them, and this many values in all."""
    model = nn.Sequential(nn.BatchNorm1d(5), nn.Linear(values - 21, 1, bias=False))
    assert Encoding(model).values == values
    return model


def trained_copy(model, random):
    state = copy.deepcopy(snapshot(model))
    for name, tensor in state.items():
        if name.endswith("num_batches_tracked"):
            tensor += int(random.integers(1, 200))
        else:
            spread = 300 if "running" in name else 0.05
            tensor += torch.from_numpy(random.normal(0, spread, tensor.shape)).float()
    return state


@pytest.mark.parametrize("clients", [3, 100])
@pytest.mark.parametrize("values", [22, BLOCK_VALUES - 1, BLOCK_VALUES, SLOTS, SLOTS + 1, 2 * BLOCK_VALUES, 2 * SLOTS])
def test_the_encrypted_average_equals_the_plain_one_within_the_stated_scale(encryption, clients, values):
    model, random = model_of(values), np.random.default_rng(values)
    before, encoding = snapshot(model), Encoding(model)
    states = [trained_copy(model, random) for _ in range(clients)]

    total = encrypted_total(encryption, [encoding.encode(encoding.update(before, state), clients) for state in states])
    averaged = encoding.apply_average(before, total, clients)

    for name, tensor in averaged.items():
        plain = torch.stack([state[name].double() for state in states]).mean(0)
        assert (tensor.shape, tensor.dtype) == (before[name].shape, before[name].dtype)
        half_a_step = 0.5 if "num_batches" in name else 2**-19 if "running" in name else 2**-25
        float32_rounding = 2**-23 * max(state[name].abs().max() for state in states) * tensor.is_floating_point()
        assert (tensor - plain).abs().max() <= half_a_step + float32_rounding, name
    model.load_state_dict(averaged)


@given(st.integers(1, 3 * SLOTS), st.integers(1, 6), st.sampled_from(CIPHERS), st.integers(0, 2**32))
def test_sums_are_exact_over_the_whole_range(values, clients, encryption, seed):
    vectors = np.random.default_rng(seed).integers(
        -(HALF // clients), HALF // clients, (clients, values), endpoint=True
    )
    vectors[:, 0], vectors[:, -1] = HALF // clients, -(HALF // clients)
    np.testing.assert_array_equal(encrypted_total(encryption, list(vectors)), vectors.sum(0))


def test_the_largest_roster_still_decrypts(encryption):
    clients = MAX_CLIENTS + 1
    vectors = np.random.default_rng(0).integers(-(HALF // clients), HALF // clients, (clients, BLOCK_VALUES))
    np.testing.assert_array_equal(encrypted_total(encryption, list(vectors)), vectors.sum(0))


def test_a_clear_sum_is_the_encrypted_one_to_the_bit(encryption):
    model, random = model_of(SLOTS + 7), np.random.default_rng(0)
    encoding = Encoding(model)
    updates = [encoding.update(snapshot(model), trained_copy(model, random)) for _ in range(3)]
    clear = RunningSum(encoding, SlotLayout(encoding, np.zeros(encoding.values, bool)), None, 3)
    for update in updates:
        clear.add(list(clear_blocks(update)))
    np.testing.assert_array_equal(
        clear.total(None), encrypted_total(encryption, [encoding.encode(it, 3) for it in updates])
    )


@pytest.mark.parametrize("value", [512.5, -512.5, 1e30, float("inf"), float("nan")])
def test_a_value_out_of_range_fails_and_names_its_tensor(value):
    encoding = Encoding(model_of(30))
    update = np.zeros(30, np.float32)
    update[-1] = 511.5
    encoding.encode(update, contributors=128)
    update[-1] = value
    with pytest.raises(DivergedError, match=r"1\.weight changed by .* ±512 that a sum of 128"):
        encoding.encode(update, contributors=128)


@pytest.mark.parametrize("signs", [[1], [-1], [1, -1]])
@pytest.mark.parametrize("backend", installed_backends())
def test_an_overflow_that_skips_the_range_check_fails_the_checksum(backend, signs):
    encryption = EncryptionSettings(backend=backend)  # CKKS has no modulus at which a slot would wrap
    vector = np.array(signs) * (HALF - 5)
    with pytest.raises(ProtocolError, match="checksum"):
        encrypted_total(encryption, [vector, vector])


def test_a_wrong_key_a_wrong_count_and_swapped_blocks_fail_the_checksum(encryption):
    cipher = open_cipher(encryption)
    blocks = list(encrypt_blocks(cipher, np.arange(2 * BLOCK_VALUES)))
    for key, order, contributors in [
        (open_cipher(encryption), blocks, 1),
        (cipher, blocks, 3),
        (cipher, blocks[::-1], 1),
    ]:
        with pytest.raises(ProtocolError, match="checksum"):
            decrypt_blocks(key, order, 2 * BLOCK_VALUES, contributors)


def test_damage_anywhere_is_refused_or_harmless(encryption):
    cipher, values = open_cipher(encryption), np.arange(BLOCK_VALUES)
    (block,) = encrypt_blocks(cipher, values)
    places = [*range(160), *np.random.default_rng(0).integers(160, len(block), 100)]
    flipped = [block[:at] + bytes([block[at] ^ bit]) + block[at + 1 :] for at in places for bit in (1, 128)]
    refused = 0
    for damaged in [*flipped, b"", block[:-1], block + b"\0", block[:40_000], bytes(len(block))]:
        try:
            np.testing.assert_array_equal(decrypt_blocks(cipher, [damaged], BLOCK_VALUES, 1), values)
        except ProtocolError:
            refused += 1
    assert refused > len(flipped) / 2


def test_a_refused_update_leaves_the_sum_as_it_was(encryption):
    cipher, values = open_cipher(encryption), np.arange(2 * BLOCK_VALUES)
    running, blocks = EncryptedSum(cipher), list(encrypt_blocks(cipher, values))
    running.add(blocks)
    with pytest.raises(ProtocolError):
        running.add([blocks[0], blocks[1][:-1]])
    np.testing.assert_array_equal(decrypt_blocks(cipher, list(running.blocks()), len(values), 1), values)


def test_the_public_key_cannot_decrypt(encryption):
    public = open_cipher(encryption, open_cipher(encryption).public_key)
    with pytest.raises((RuntimeError, ValueError), match=r"(?i)secret|private"):
        public.decrypt(public.load(public.encrypt(np.arange(SLOTS))))


def test_keys_and_ciphertexts_never_repeat(encryption):
    first, second, zeros = open_cipher(encryption), open_cipher(encryption), np.zeros(SLOTS, np.int64)
    assert first.fingerprint != second.fingerprint
    assert first.encrypt(zeros) != first.encrypt(zeros)


@pytest.mark.parametrize("degree", [SLOTS, 2 * SLOTS])
def test_the_security_limit_is_that_of_seal(degree):
    from tenseal import sealapi

    limit = sealapi.CoeffModulus.MaxBitCount(degree, sealapi.SEC_LEVEL_TYPE.TC128)
    require_128_bit_security([limit], degree)
    with pytest.raises(ValueError, match="128-bit"):
        require_128_bit_security([limit, 1], degree)


@pytest.mark.tools
@pytest.mark.skipif("pyfhel" not in installed_backends(), reason="Pyfhel is not installed")
@pytest.mark.slow
def test_a_process_that_has_used_pyfhel_touches_no_freed_memory_as_it_exits():
    """Such a write crashes only one exit in dozens, and valgrind sees every one."""
    code = f"""
import numpy
from splitrange.encryption.pyfhel_cipher import PyfhelBfv
PyfhelBfv().encrypt(numpy.zeros({SLOTS}, numpy.int64))
print("encrypted")
"""
    found = output_of("valgrind", "--quiet", "--undef-value-errors=no", "--log-fd=1", sys.executable, "-c", code)
    assert found.endswith("encrypted\n")
