"""Stand-in."""

from .llm_args import CacheTransceiverConfig, LoraConfig

_NESTED = {"cache_transceiver_config": CacheTransceiverConfig, "lora_config": LoraConfig}


def update_llm_args_with_extra_dict(llm_args, llm_args_dict, extra_llm_api_options=None):
    nested = {
        name: kind(**llm_args_dict[name]) for name, kind in _NESTED.items() if name in llm_args_dict
    }
    return llm_args | llm_args_dict | nested
