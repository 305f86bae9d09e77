"""The explanations that appear on hover: `[[term]]` in a sentence, or `help=TERMS[term]`."""

TERMS = {
    "model": "One trained network, named by its training objective (ERM is plain training; the "
    "others aim at new domains), its backbone and its regularizer.",
    "fold": "The models that were trained on the same domains, with the same one held out.",
    "pool": "Models that were trained on the same images and measured in the same way. "
    "CAS compares models only within a pool.",
    "domain": "One style or origin of images, such as photos or sketches.",
    "source": "A domain that the model was trained on.",
    "held-out": "A domain that the model never saw in training. It is no part of any "
    "source-only score, and stands in for the new domain that you care about.",
    "unit": "A neuron, attention head or channel that can be switched off to measure its effect.",
    "backbone units": "The channels of the backbone itself at each layer, and a ViT's heads. "
    "Adapter units are the few neurons that training added. CAS is of adapter units alone.",
    "site": "A layer of the network whose units are measured.",
    "effect": "How much a class's output falls when a unit is switched off (Δ). "
    "A negative effect means that the unit works against the class.",
    "circuit": "The units that matter most for one class in one domain, and the links among them.",
    "kernel": "The way in which two circuits are compared.",
    "similarity": "How alike two circuits are, from 0 (nothing shared) to 1 (the same).",
    "CAS": "Circuit alignment score: how alike a class's circuits are across source domains, "
    "minus how alike different classes' are. It orders models and is no estimate of accuracy.",
    "same class": "The mean similarity of a class's circuit to its own in another source domain.",
    "other class": "The mean similarity of a class's circuit to other classes' in another domain.",
    "drift": "How much a class's circuit changes between domains: 1 minus its similarity. "
    "It counts only when it is more than twice the noise.",
    "entangled": "In S, two classes whose circuits are more alike than the typical pair's, by more "
    "than the noise. In R, a class that sets off another's circuit half as far as its own.",
    "noise": "How much a circuit changes between two halves of the same domain's images, that is, "
    "by chance alone. It needs eight images a class.",
    "signal-to-noise": "(observed drift − noise) / noise. Above 1, drift stands clear of chance.",
    "distinct": "A class's circuit is more like its own in the other domain than like any other "
    "class's, by more than the noise. The class may still drift, and its recall may still fall.",
    "images": "The sample of images that the class's circuit was measured on, in the domain where "
    "it is smallest. The domain itself may hold many more.",
    "recall": "The share of a class's images that the model gets right.",
    "precision": "Of the images that the model gives a class's name, the share that are of it.",
    "doubt": "The estimated chance that the model's answer is wrong. It sees no label.",
    "confused": "The share of two classes' images that the model gives the other's name.",
    "source accuracy": "Accuracy on the source domains' validation images, each domain alike.",
    "held-out accuracy": "Accuracy on every image of the held-out domain. "
    "It is shown to check the ranking, and never used to make it.",
    "sufficiency": "How well a class is still recognised with only its circuit switched on.",
    "concept": "A pattern in a layer's activity that mostly means one thing. It is named from its "
    "best crops, and has no name if that fails a check on other crops.",
    "share": "A unit's share is the change of its mean on the class's images, times how much more "
    "it weighs for the class than for the rivals, over the whole fall. Others may push back.",
    "shortcut": "A class leans on this concept, and it looks like a mark on the image, or like a "
    "background along its border. So it may not be the thing itself.",
    "path strength": "The geometric mean of a path's edges and its last unit's effect, each as a "
    "share of its layer's norm.",
    "rank stability": "How well the pool's order at another setting agrees with its order now "
    "(Spearman's ρ). 1 is the same order.",
    "separation": "The chance that a class's circuit is more like its own in another domain than "
    "two different classes' are alike. 1 is perfect and 0.5 is chance.",
    "Grad-CAM": "A map of the regions whose late features raise a class's output most.",
    "LayerCAM": "A map of the details that raise a class's output, from a layer with at least "
    "14 × 14 positions, within the regions that Grad-CAM marks.",
    "unit map": "Each unit's activation times the output's gradient, at each position. "
    "A unit's map adds up to its effect on that image, to first order.",
    "overlap": "With each map scaled to a total of 100%, the share that two maps have in the same "
    "places. The rest has moved.",
    "faithful": "A circuit is faithful if it alone gives the whole model's answer on 90% of the "
    "images, with every other unit at its mean or, for adapters, switched off.",
    "response": "How strongly a class's images (column) set off a class's circuit (row). 1 is as "
    "much as the row's own source images do, and 0 as much as the average image.",
    "lead": "How far a class's images set off its own circuit more than the strongest other, in "
    "standard deviations. Below 0, most are taken for another class.",
    "CIRL": "Causality inspired representation learning: training for features that ignore style, "
    "are independent of each other, and each say something about the class.",
    "intervention": "The image keeps its Fourier phase, which holds its shapes, and takes a share "
    "λ of its amplitude, which holds its style, from a partner.",
    "factorization": "CIRL's loss on the correlations between an image's features and its mix's.",
    "independence": "The mean squared correlation between two different features, over the "
    "sources' validation images. 0 means uncorrelated.",
    "mask": "CIRL's adversary. It keeps the share κ of features that tell most, so that the others "
    "are trained to tell more.",
    "gap": "Mean same-class minus mean other-class similarity, in standard deviations (d′).",
    "ρ": "Spearman's rank correlation: 1 is the same order, 0 no relation, −1 the reverse.",
    "regret": "The best held-out accuracy in the pool, minus that of the score's first choice.",
    "recommended": "The probability that a model gives the right class on the sources' validation "
    "images, mostly after they are turned into line drawings, retextured, blurred or "
    "made noisy. Its confidence is calibrated first.",
    "model to take": "The most accurate model: by the new domain's labels, else by the estimate, "
    "else on the sources.",
    "measured": "Counted on labelled images that the model never trained on: all of the domain's, "
    "or a sample drawn at random.",
    "estimated": "Worked out without labels, from what the references take each image for. The "
    "more they disagree, the wider the interval.",
    "reference": "A fixed, strong network that you did not train. A linear probe on it learns your "
    "classes from the sources, and judges the new images.",
    "unknown": "An image that the references take for none of the model's classes, or that was "
    "labelled so. Whatever the model answers is wrong.",
    "fails": "A class fails if the whole 90% interval of its recall lies below 80%, and holds if "
    "it lies above.",
    "unsure": "The interval of its recall holds 80%, or too few images are clearly of this class.",
    "absent": "The domain seems to have no image of this class.",
    "sources alone": "No image of a new domain has a part in it, so it is no forecast for one.",
    "repair": "The model's last layer, fitted again to the new images and to the sources. It takes "
    "seconds.",
    "tied": "Two models are tied when other images from the same domains could reverse them: "
    "the 95% interval of their difference holds 0.",
    "balanced accuracy": "The mean of the classes' recalls, so that a large class counts no more "
    "than a small one.",
    "inversion bound": "An estimated upper limit on the chance that other source domains would "
    "swap two models' order by CAS. It says nothing of their accuracy.",
    "K": "How many units of each layer a circuit keeps: those with the largest effects.",
    "ε": "The edge threshold: a circuit drops edges that are weaker.",
    "r": "How many times narrower an adapter is than the backbone. Each r is a model of its own. "
    "Narrow adapters raise CAS without raising accuracy.",
}
