"""TEMPORARY"""

from difftest._workers.backend_manager import BackendManager

Fleet = BackendManager
