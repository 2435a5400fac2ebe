"""What a version is made of: frozen dataclasses of plain data, stored without pickle."""
