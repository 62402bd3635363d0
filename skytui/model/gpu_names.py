"""The GPUs that the clouds' price lists name, spelled as they are there."""

_NAMES_BY_GB = {
    8: "M60 P4",
    12: "K80",
    16: "P100 T4 T4g V100 RTXA4000",
    20: "RTX4000-Ada RTXA4500",
    24: "A10 A10G L4 RTX3090 RTX4090 RTX6000 RTXA5000",
    32: "RTX5090 V100-32GB",
    40: "A100",
    48: "A40 A6000 L40 L40S RTX6000-Ada RTXA6000",
    80: "A100-80GB A100-80GB-SXM H100 H100-MEGA H100-SXM",
    96: "GH200 RTXPRO6000",
    141: "H200 H200-SXM",
    180: "B200",
}
GPU_MEMORY_GB = {name: size for size, names in _NAMES_BY_GB.items() for name in names.split()}
