"""Simulate the example: a small scholarly search engine, its documents and three months of use.

    python generate.py FOLDER

writes `documents.jsonl`, `search-log.jsonl.gz` and `true-grades.tsv`. Every paper is made up.
"""

import gzip
import json
import random
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Any

SEED = 1
MONTHS = [date(2025, month, 1) for month in (1, 2, 3)]
QUERIES_PER_MONTH = 24
PAGE = 10
ATTRACTION = (0.03, 0.35, 0.8)  # the chance of a click on a result that is looked at, by grade
HOUR = 3600

# Each subject is "the query / what some authors call it".
FIELDS = {
    "oceanography": "coral bleaching/reef heat stress, ocean acidification/falling seawater pH,"
    " ocean heat content/marine warming",
    "medicine": "antibiotic resistance/drug-tolerant bacteria, vaccine hesitancy/refusal of"
    " immunisation, hospital infection control/ward hygiene",
    "energy research": "solar cell efficiency/photovoltaic yield, battery recycling/recovery of"
    " spent cells, wind power forecasting/turbine output prediction",
    "computer science": "machine translation/automatic interpreting, speech recognition/audio"
    " transcription, machine learning fairness/algorithmic bias",
    "agriculture": "soil erosion/topsoil loss, crop rotation/alternating harvests,"
    " soil carbon storage/humus formation",
    "urban planning": "urban heat islands/overheated city centres, traffic congestion/road"
    " gridlock, urban green space/city parks",
    "education": "remote learning/distance teaching, reading comprehension/text understanding,"
    " teacher shortage/unfilled school posts",
    "ecology": "pollinator decline/loss of wild bees, invasive species/non-native organisms,"
    " forest fire recovery/regrowth after burning",
    "psychology": "sleep deprivation/lack of rest, working memory/short-term recall,"
    " social media addiction/compulsive scrolling",
    "economics": "minimum wage/statutory pay floors, housing prices/the cost of homes,"
    " carbon tax/emission levies",
    "hydrology": "groundwater depletion/shrinking aquifers, flood risk mapping/inundation"
    " charts, drinking water quality/tap contamination",
    "astronomy": "exoplanet atmospheres/the air of distant worlds, dark matter/unseen galactic"
    " mass, solar flares/eruptions on the sun",
}
TITLES = [
    "Measuring {}",
    "A new model of {}",
    "What drives {}?",
    "Ten years of data on {}",
    "Rethinking {}",
    "Sources of error in studies of {}",
    "An open data set on {}",
    "Long-term trends in {}",
    "A replication study of {}",
]
ON_THE_SUBJECT = [
    "We compare three ways to estimate {} and find that the simplest holds up best.",
    "Earlier accounts of {} rest on small samples, which we enlarge tenfold.",
    "Our results explain why reports on {} disagree.",
    "We close with open questions about {}.",
]
IN_PASSING = [
    "We do not address {}.",
    "The project grew out of a workshop on {}.",
    "Unlike work on {0}, ours needs no special equipment, and we leave {0} to others.",
]
FILLER = [
    "The data come from public archives and two new surveys.",
    "All code and measurements are openly available.",
    "The effect is small but stable under several checks.",
    "Missing observations were imputed, which barely changes the estimates.",
    "The analysis plan was registered before any data were collected.",
    "A simulation shows how much the conclusions depend on the sample size.",
    "Costs remain the main obstacle to wider use of the method.",
    "An independent team repeated the central experiment with similar results.",
    "Uncertainty is reported for every figure, and is largest in the earliest years.",
]

Line = dict[str, Any]


@dataclass(frozen=True)
class Paper:
    id: int
    subject: str
    side_subject: str
    published: date
    title: str
    abstract: str


def write_papers(rng: random.Random) -> list[Paper]:
    """Nine papers a subject. Authors vary their words, and name subjects that they do not treat."""
    papers = []
    ids = iter(rng.sample(range(1000, 10_000), 1000))
    for field, entries in FIELDS.items():
        synonyms = dict(entry.split("/") for entry in entries.split(", "))
        for subject, synonym in synonyms.items():
            days = [rng.randint(-900, -40) for _ in range(6)]
            days += [(month - MONTHS[0]).days + rng.randint(0, 27) for month in MONTHS]
            for day, title in zip(days, rng.sample(TITLES, len(days)), strict=True):
                side, other = rng.sample([name for name in synonyms if name != subject], 2)
                side = side if rng.random() < 0.15 else ""
                names = [subject, synonym] if rng.random() < 0.8 else [synonym]
                body = [s.format(rng.choice(names)) for s in rng.sample(ON_THE_SUBJECT, 2)]
                body += rng.sample(FILLER, rng.randint(0, 8))
                if side:
                    body.append(f"A second part applies the approach to {side}.")
                if rng.random() < 0.5:
                    body.append(rng.choice(IN_PASSING).format(other))
                abstract = " ".join([f"This is a study in {field}.", *body])
                published = MONTHS[0] + timedelta(days=day)
                heading = title.format(rng.choice(names))
                papers.append(Paper(next(ids), subject, side, published, heading, abstract))
    return papers


def true_grades(query: str, papers: list[Paper]) -> dict[int, int]:
    """2 for the three newest papers on the subject, 1 for older ones and for side subjects."""
    about = sorted((p for p in papers if p.subject == query), key=lambda p: p.published)
    grades = {paper.id: 1 for paper in papers if query in (paper.subject, paper.side_subject)}
    return grades | {paper.id: 2 for paper in about[-3:]}


class Month:
    """One month of use. The engine indexes new papers on the first of the month."""

    def __init__(self, rng: random.Random, first: date, papers: list[Paper]) -> None:
        self.rng = rng
        self.start = int(datetime(first.year, first.month, 1, tzinfo=UTC).timestamp())
        self.papers = [paper for paper in papers if paper.published < first]

    def moment(self) -> int:
        return self.start + self.rng.randrange(27 * 24 * HOUR)

    def engine_scores(self, query: str, grades: dict[int, int]) -> dict[int, float]:
        """An imperfect engine: the grade counts, but so does a lasting error per paper."""
        pool = [p.id for p in self.papers if p.id in grades or query in p.abstract]
        pool += [p.id for p in self.rng.sample(self.papers, PAGE + 2)]
        return {doc: 0.4 * grades.get(doc, 0) + self.rng.random() for doc in pool}

    def searches(
        self, query: str, count: int, *, subject: str = "", user: str = "", burst: bool = False
    ) -> Iterator[Line]:
        rng = self.rng
        grades = true_grades(subject or query, self.papers)
        scores = self.engine_scores(subject or query, grades)
        first = self.moment()
        for number in range(count):
            shake = 1.0 if rng.random() < 0.3 else 0.0  # the engine sometimes tries another order
            order = sorted(scores, key=lambda doc: -scores[doc] - shake * rng.random())
            search = {
                "date": first + 2 * number if burst else self.moment(),
                "search_id": f"{rng.getrandbits(48):012x}",
                "uid": user or f"u{rng.randrange(900)}",
                "query": query.title() if rng.random() < 0.05 else query,
                "serp": order[:PAGE],
            }
            yield search
            for rank, doc in enumerate(order[:PAGE], 1):
                looked = rng.random() < rank**-0.7
                wanted = looked and rng.random() < ATTRACTION[grades.get(doc, 0)]
                if (rank == PAGE) if burst else wanted:  # the bot always takes the last result
                    yield self.click(search, doc, rng.choice(["works", "works", "get-pdf"]), rank)
                elif rng.random() < 0.002:  # a tab that stayed open for days
                    yield self.click(search, doc, "works", rng.randint(30, 70) * HOUR)
                elif rng.random() < 0.004:  # a look at an author says nothing about the paper
                    yield self.click(search, doc, "author", rank)

    def click(self, search: Line, doc: int, kind: str, delay: int) -> Line:
        return {
            "date": search["date"] + delay + 5,
            "trackId": f"{search['search_id']}-{doc}",
            "uid": search["uid"],
            "type": kind,
        }

    def noise(self, queries: list[str]) -> Iterator[Line]:
        """What the filters are there to remove."""
        first, second, third = queries[:3]
        yield from self.searches(first, 40, user=f"crawler{self.start}", burst=True)
        yield from self.searches(f"{first} AND {second}", 40, subject=first)
        yield from self.searches(f"doi:10.5555/{self.papers[0].id}", 40, subject=second)
        yield from self.searches("test", 60, subject=third)
        yield from self.searches(f"{second} since 1990", 6, subject=second)
        yield from self.searches(f"{third} for my thesis", 50, subject=third, user="u7")
        yield from self.searches("papers by someone@example.org", 50, subject=first)


def simulate(seed: int = SEED) -> tuple[list[Paper], list[str], list[str]]:
    """The papers, the lines of the log, and the lines of the true grades."""
    rng = random.Random(seed)
    papers = write_papers(rng)
    subjects = list(dict.fromkeys(paper.subject for paper in papers))
    rng.shuffle(subjects)
    events: list[Line] = []
    truth = ["snapshot\tquery\tdoc_id\tgrade"]
    for number, first in enumerate(MONTHS):
        month = Month(rng, first, papers)
        queries = subjects[6 * number :][:QUERIES_PER_MONTH]  # six leave, and six arrive
        for query in queries:
            events += month.searches(query, rng.randint(60, 120))
            grades = true_grades(query, month.papers)
            truth += [f"snapshot-{number + 1}\t{query}\t{doc}\t{grades[doc]}" for doc in grades]
        events += month.noise(queries)
    events.sort(key=lambda event: event["date"])
    log = [json.dumps(event, separators=(",", ":")) for event in events]
    log.insert(100, '{"date":1735700000,"search_id":"cut off in mid-li')
    log.insert(2000, '{"date":"yesterday","search_id":"a1","query":"dark matter","serp":[]}')
    log.insert(9000, '{"date":1739000000,"trackId":"undefined-1234","type":"works"}')
    return papers, log, truth


def main(folder: Path) -> None:
    papers, log, truth = simulate()
    documents = [
        json.dumps(
            {
                "id": str(paper.id),
                "title": paper.title,
                "abstract": paper.abstract,
                "publishedDate": paper.published.isoformat(),
            }
        )
        for paper in sorted(papers, key=lambda paper: paper.id)
    ]
    folder.mkdir(parents=True, exist_ok=True)
    files = {"documents.jsonl": documents, "search-log.jsonl.gz": log, "true-grades.tsv": truth}
    for name, lines in files.items():
        content = "".join(f"{line}\n" for line in lines).encode()
        packed = gzip.compress(content, mtime=0) if name.endswith(".gz") else content
        (folder / name).write_bytes(packed)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
