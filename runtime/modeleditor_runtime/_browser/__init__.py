"""A page in headless Chromium, which the WebNN provider and the browser targets drive alike."""
