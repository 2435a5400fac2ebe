"""A fleet under mixed traffic and random kills."""
