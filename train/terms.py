"""Counts what each kind of example adds to the loss, and weighs it for its share."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

# A handful of examples would otherwise carry a whole share, and be learned by heart.
_HEAVIEST = 5


@dataclass
class Terms:
    """By source: the examples, and the terms that they add to the loss. A term is a token, or a ranking."""

    examples: Counter[str] = field(default_factory=Counter)
    terms: Counter[str] = field(default_factory=Counter)

    def add(self, source: str, terms: int) -> None:
        self.examples[source] += 1
        self.terms[source] += terms

    def weights(self, shares: Mapping[str, float] | None) -> dict[str, float]:
        """For a term of each source. Those of the plain set, or else of the largest share, weigh 1."""
        if shares is None or not self.terms:
            return dict.fromkeys(self.terms, 1.0)
        anchor = max(self.terms, key=lambda source: (source == "published", shares[source]))
        found = {}
        for source, terms in self.terms.items():
            wanted, most = (
                shares[source] / shares[anchor],
                _HEAVIEST * self.examples[source] / self.examples[anchor],
            )
            found[source] = min(wanted, most) * self.terms[anchor] / terms
        return found

    def shares(self, weights: Mapping[str, float] | None = None) -> dict[str, float]:
        weighed = {source: terms * (weights or {}).get(source, 1) for source, terms in self.terms.items()}
        return {source: weighed[source] / sum(weighed.values()) for source in sorted(weighed)}
