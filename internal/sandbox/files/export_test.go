package files

// The limits of a search.
var MaxSearchTime, MaxEntries = &maxSearchTime, &maxEntries
