package main

import (
	"fmt"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/spf13/pflag"

	"github.com/troupe/troupe/cmd/troupe/internal/jobs"
)

// A textFlag is a pair of flags, --NAME TEXT and --NAME-file FILE.
type textFlag struct {
	set        *pflag.FlagSet
	name       string
	text, path string
}

func (f *textFlag) register(set *pflag.FlagSet, name, usage string) {
	f.set, f.name = set, name
	set.StringVar(&f.text, name, "", usage+", as `TEXT`")
	set.StringVar(&f.path, name+"-file", "", "read --"+name+" from `FILE`")
}

// load sets text from the file, if one is given.
func (f *textFlag) load() error {
	inline, fromFile := f.set.Changed(f.name), f.set.Changed(f.name+"-file")
	switch {
	case inline && fromFile:
		return fmt.Errorf("give --%s or --%[1]s-file, not both", f.name)
	case inline && isFile(strings.TrimPrefix(f.text, "@")):
		return fmt.Errorf("--%s takes the text itself, and %q names a file: use --%[1]s-file", f.name, f.text)
	case fromFile:
		text, err := readTextFile(f.path)
		if err != nil {
			return fmt.Errorf("--%s-file: %w", f.name, err)
		}
		f.text = strings.TrimRight(strings.ReplaceAll(text, "\r\n", "\n"), "\n")
	case !inline:
		return nil
	}
	switch {
	case strings.TrimSpace(f.text) == "": // such as from an unset shell variable
		return fmt.Errorf("the text for --%s is empty", f.name)
	case !utf8.ValidString(f.text):
		return fmt.Errorf("the text for --%s is not UTF-8", f.name)
	}
	return nil
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && !info.IsDir()
}

func readTextFile(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	return jobs.ReadText(file)
}
