"""Holds the published figures that the tables set beside ours.

Accuracies are in percent.
"""

# Thongtan and Phienthrakul 2019. Triples are dot, L2R and cosine.
TABLE_1 = {1: (89.60, 87.15, 90.75), 2: (91.27, 91.72, 92.56), 3: (92.14, 92.45, 93.13)}
TABLE_3 = {"same": (0.23, 0.20, 0.35), "different": (0.21, 0.17, 0.32), "norm": (8.91, 6.30, 5.35)}
TABLE_4 = (96.95, 97.17, 97.42)

# Zhang and Arefyev 2022, for the cosine. The few-label figures are read from a plot.
REVISITED = {
    "bag": 91.30,
    "joined": 93.68,
    "leak_shuffled_within_class": 97.43,
    "shuffled_across_classes": 91.64,
}
FEW_LABELS = {10: 73.5, 20: 79.5, 200: 89.5}

# Other published figures on IMDB, by their titles in the table.
IMDB = {
    "The paper's best, [corrected](papers.md#document-vectors), which is transductive": (
        REVISITED["joined"]
    ),
    "A virtual adversarial LSTM, trained on GPUs": 94.1,
    "A mixed-objective LSTM, trained on GPUs": 95.68,
}

# Zhang et al. 2021, on ten texts a class, with a RoBERTa that was pretrained further on intents.
CPFT = {"hwu64": 87.13, "clinc150": 94.18}

# Stephensen, Seiba and Bhakta, on the dev sets. Triples are SST-5, Quora and STS.
REPORT = {
    "table1": (36.4, 68.6, 25.2),
    "table2": (45.9, 68.4, 31.8),
    "table3": (45.7, 68.7, 32.3),
    "table4": (44.3, 68.0, 30.9),
}
REPORT_FINAL = (49.0, 70.8, 70.7)  # its final model, on its test sets
