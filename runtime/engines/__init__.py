"""The engine interface (`base`), the registry of engines, and a folder for each engine."""
