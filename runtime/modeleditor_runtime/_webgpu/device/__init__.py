"""Adapters, devices and their memory. Nothing else imports wgpu."""
