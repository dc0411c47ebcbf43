# Writes the data sets in tests/data/. Run from the repository root:
#     Rscript tests/reference/export_data.R

export <- function(frame, name) {
  # Plain identifiers read the same in R's formulas and in formulaic's.
  names(frame) <- tolower(gsub(".", "_", names(frame), fixed = TRUE))
  path <- file.path("tests", "data", paste0(name, ".csv"))
  write.csv(frame, path, row.names = FALSE, quote = FALSE, na = "")
}

export(datasets::airquality, "airquality")
export(MASS::cats, "cats")
export(carData::Cowles, "cowles")
export(carData::Ornstein, "ornstein")
export(subset(MASS::ships, service > 0), "ships")
export(MASS::snails, "snails")

lung <- transform(survival::lung, died = status - 1, sex = c("male", "female")[sex])
export(lung[c("time", "died", "age", "sex", "ph.ecog")], "lung")

# R rescaled five of Longley's columns; NIST certifies the fit in the original units.
nist_units <- c(
  GNP.deflator = 1, GNP = 1000, Unemployed = 10, Armed.Forces = 10,
  Population = 1000, Year = 1, Employed = 1000
)
export(round(sweep(datasets::longley, 2, nist_units, "*"), 1), "longley")
