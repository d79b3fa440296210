"""The mirror, checkouts, packs and pushes."""
