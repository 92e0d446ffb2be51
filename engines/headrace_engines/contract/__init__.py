"""What the server and every engine worker agree on. It needs only grpcio and protobuf."""

CONTRACT_VERSION = 1

SERVICE_NAME = "headrace.engine.v1.Engine"
DESCRIBE_METHOD = f"/{SERVICE_NAME}/Describe"
GENERATE_METHOD = f"/{SERVICE_NAME}/Generate"

MAX_MESSAGE_BYTES = 256 << 20
CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
    # The probe adds a ping and its answer to the steps of a quiet channel.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.enable_http_proxy", 0),
)
