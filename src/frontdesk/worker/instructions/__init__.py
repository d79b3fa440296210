"""Repository instructions and skills, read from the base commit."""

from frontdesk.worker.instructions.loader import RepositoryInstructions

__all__ = ["RepositoryInstructions"]
