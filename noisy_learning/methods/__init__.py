"""One noisy-label method a file. To add one: a `Method`, and a line in `METHODS`."""

METHODS = {
    "ce": "noisy_learning.methods.ce:CrossEntropy",
    "mixup": "noisy_learning.methods.mixup:Mixup",
    "sce": "noisy_learning.methods.sce:SymmetricCrossEntropy",
    "gce": "noisy_learning.methods.gce:GeneralizedCrossEntropy",
    "mae": "noisy_learning.methods.mae:MeanAbsoluteError",
    "m-dyr-h": "noisy_learning.methods.m_dyr_h:HardBootstrapping",
    "m-dyr-s": "noisy_learning.methods.m_dyr_s:SoftBootstrapping",
    "dm-dyr-sh": "noisy_learning.methods.dm_dyr_sh:DynamicBootstrapping",
    "coteaching": "noisy_learning.methods.coteaching:CoTeaching",
    "fedlsr": "noisy_learning.methods.fedlsr:FedLSR",
    "feddiv": "noisy_learning.methods.feddiv:FedDiv",
    "fednoro": "noisy_learning.methods.fednoro:FedNoRo",
    "fedcorr": "noisy_learning.methods.fedcorr:FedCorr",
    "logit-adjust": "noisy_learning.methods.logit_adjust:LogitAdjustment",
    "sift": "noisy_learning.methods.sift:Sift",
}
