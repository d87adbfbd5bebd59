"""Readers of ready-made features, a block of rows at a time. Nothing is ever unpickled."""

BLOCK_BYTES = 16 * 2**20
