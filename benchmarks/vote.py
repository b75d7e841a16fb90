"""What each part of a model's learned vote is worth, on labelled files that it has not seen."""

import argparse
import tempfile
from dataclasses import replace

import numpy as np

import codeprint
from codeprint.ensembles.familiarity import rarity
from codeprint.ensembles.voting import plain_vote
from codeprint.environment import environment
from codeprint.members.interface import Batch
from codeprint.metrics import confusion, summarise
from codeprint.reporting.calibration import Reliability
from codeprint.reporting.console import print_table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", help="the corpus that it was trained on")
    parser.add_argument("tests", nargs="+")
    options = parser.parse_args()
    detector, corpus = codeprint.load(options.model), codeprint.open_corpus(options.data)
    whole, members = detector.learned_vote.combiner, detector.model.members

    combiners = {"the model": whole}
    with tempfile.TemporaryDirectory() as scratch, environment({"CODEPRINT_RUNS": scratch}):
        for name in members:
            others = codeprint.join([members[other] for other in members if other != name])
            combiners[f"without {name}"] = codeprint.ensemble(others, corpus).combiner
    combiners["without the guard"] = replace(whole, guard_weights={})
    combiners["without the decision rule"] = replace(whole, boosts=[0.0] * len(whole.boosts))

    for file in options.tests:
        split = codeprint.open_input(file, labelled=True)
        batch, truth = Batch(split.rows.column("code").to_pylist()), corpus.classes(split)
        logits = {name: score(batch) for name, score in detector.scorers.items()}
        rarities = rarity(
            detector.learned_vote.word_shares, batch.parsed(detector.model.versions.normalisation)
        )
        verdicts = {name: one.decide(logits, rarities) for name, one in combiners.items()}
        calls = {name: one.classes for name, one in verdicts.items()}
        calls |= {f"{k} vote": plain_vote(logits.values(), k).classes for k in ("soft", "majority")}
        calls |= {f"{name} alone": one.argmax(1) for name, one in logits.items()}
        for rate in (0.05, 0.01):
            calls[f"false_accusations={rate}"] = whole.decide(logits, rarities, rate).classes

        rows, humans = [], truth == whole.reference_class
        for name, called in calls.items():
            scores = summarise(confusion(truth, called, len(corpus.labels)), corpus.labels.names)
            flagged, error = called != whole.reference_class, None
            if name in verdicts:
                confidence = verdicts[name].probabilities[np.arange(len(truth)), called]
                error = Reliability.of(confidence, truth == called).error
            shares = (flagged[humans].mean(), flagged[~humans].mean())
            rows.append([name, scores["macro_f1"], *scores["macro_f1_interval"], *shares, error])
        header = [file, "macro F1", "from", "to", "humans accused", "others caught", "ECE"]
        print_table(header, rows)


if __name__ == "__main__":
    main()
