package jobs

import (
	"fmt"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/must"
)

func BenchmarkWideTable(b *testing.B) {
	names := []string{"prompt"}
	for i := range 200 {
		names = append(names, fmt.Sprint("column", i))
	}
	table := strings.Join(names, ",") + strings.Repeat("\nFix it"+strings.Repeat(",a value", 200), 1000)
	for b.Loop() {
		must.Equal(b, len(must.Get(Read(strings.NewReader(table), "jobs.csv", Options{}))), 1000)
	}
}
