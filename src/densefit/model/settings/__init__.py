"""The flat settings that users give, and the typed plans that training runs on."""
