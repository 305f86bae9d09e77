"""Files to a catalog of (image, domain, class, split); decoding; shifts; the digits demo."""
