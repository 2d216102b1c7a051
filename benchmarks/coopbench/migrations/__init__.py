"""Readers of the files that earlier releases wrote in formats that are no longer written."""
