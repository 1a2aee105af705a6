"""Seeded damage, mostly to a file's structure, since damage to its pixels exercises no parser."""

import re

import numpy as np

SECTOR_BYTES = 512
LARGE_VALUES = (2**15, 2**31 - 1, 2**32 - 1, 10**11, 2**63 - 1, 2**64 - 1)


def mutate_content(content: bytes, seed: int) -> bytes:
    random = np.random.default_rng(seed)
    mutations = (truncate_content, zero_sector, flip_bits, flip_bits, enlarge_field)
    return bytes(mutations[random.integers(len(mutations))](bytearray(content), random))


def truncate_content(content, random):
    return content[: choose_offset(content, random)]


def zero_sector(content, random):
    size = min(SECTOR_BYTES, len(content) // 8)
    start = choose_offset(content, random) // size * size
    content[start : start + size] = bytes(len(content[start : start + size]))
    return content


def flip_bits(content, random):
    for _ in range(random.integers(1, 5)):
        content[choose_offset(content, random)] ^= 1 << int(random.integers(8))
    return content


def enlarge_field(content, random):
    """Replaces a number in text, or the next bytes that resemble a small integer."""
    value = LARGE_VALUES[random.integers(len(LARGE_VALUES))]
    start, is_text = choose_offset(content, random), b"\0" not in content
    pattern = rb"\d+" if is_text else rb"[^\0][\0-\x0f]\0\0"
    if not (field := re.compile(pattern).search(content, start)):
        return flip_bits(content, random)
    if is_text:
        content[field.start() : field.end()] = b"%d" % value
    else:
        size = 4 if value < 2**32 else 8
        content[field.start() : field.start() + size] = value.to_bytes(size, "little")
    return content


def choose_offset(content, random) -> int:
    """Near a name or a signature, near the start, or anywhere."""
    words = [word.start() for word in re.finditer(rb"[a-z_]{5,}|[A-Z]{4}", content[:500_000])]
    choice = random.random()
    if words and choice < 0.5:
        offset = random.choice(words) + random.laplace(0, 100)
    elif choice < 0.85:
        offset = random.uniform(0, random.choice([256, 4096, 16384]))
    else:
        offset = random.uniform(0, len(content))
    return int(offset) % len(content)
