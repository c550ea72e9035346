"""Who trains when. To add a strategy: a `RoundStrategy`, and a line in `STRATEGIES`."""

STRATEGIES = {
    "fedavg": "strategies.fedavg.fedavg:PlainFedAvg",
    "weighted-fedavg": "strategies.fedavg.fedavg:WeightedFedAvg",
    "scaffold": "strategies.fedavg.scaffold:Scaffold",
    "cycle": "strategies.cycle:Cycle",
    "chunked": "strategies.fedsgd.chunked:Chunked",
    "semi-centralized": "strategies.fedsgd.semi_centralized:SemiCentralized",
    "lbfgs": "strategies.lbfgs.lbfgs:LBFGS",
    "fedprox": "strategies.flower.fedprox:FedProx",
    "fedadam": "strategies.flower.fedadam:FedAdam",
    "fedmedian": "strategies.flower.fedmedian:FedMedian",
    "fedtrimmedavg": "strategies.flower.fedtrimmedavg:FedTrimmedAvg",
    "krum": "strategies.flower.krum:Krum",
    "local": "strategies.local:Local",
}

# What these become under --epsilon. The others that can have it train by DP-SGD at each client.
PRIVATE_STRATEGIES = {
    "chunked": "strategies.private.sgd:PrivateSGD",
    "lbfgs": "strategies.private.ridge:PrivateRidge",
}
