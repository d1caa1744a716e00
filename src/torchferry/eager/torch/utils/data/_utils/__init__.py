from ...._missing import fallback

__getattr__ = fallback(__name__)
