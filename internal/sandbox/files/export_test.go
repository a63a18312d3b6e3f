package files

// The limits of a search.
var MaxSearchTime, MaxEntries, MaxEffort = &maxSearchTime, &maxEntries, &maxEffort
