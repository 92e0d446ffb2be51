from tests.backends.served_models import gate, load, tensor_server

__all__ = ["gate", "load", "tensor_server"]
