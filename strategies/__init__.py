"""Who trains when. To add a strategy: a `RoundStrategy`, and a line in `STRATEGIES`."""

STRATEGIES = {
    "fedavg": "strategies.fedavg:PlainFedAvg",
    "weighted-fedavg": "strategies.fedavg:WeightedFedAvg",
    "cycle": "strategies.cycle:Cycle",
    "chunked": "strategies.chunked:Chunked",
    "semi-centralized": "strategies.semi_centralized:SemiCentralized",
    "fedprox": "strategies.fedprox:FedProx",
    "fedadam": "strategies.fedadam:FedAdam",
    "fedmedian": "strategies.fedmedian:FedMedian",
    "fedtrimmedavg": "strategies.fedtrimmedavg:FedTrimmedAvg",
    "krum": "strategies.krum:Krum",
}
