package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/troupe/troupe/cmd/troupe/internal/jobs"
	"github.com/troupe/troupe/internal/environ"
)

// flagGroups are the sections of the help. They name every flag, in the order that it is listed.
var flagGroups = []struct{ title, names string }{
	{"Common", "listen metrics from to out parallel resume dry-run session continue image json stream prefix idle backlog model workspace timeout fake no-descriptions help version"},
	{"Job", "format template template-file id-field data-field limit repeat allow-changes"},
	{"Isolation and check", "isolate setup setup-network check check-files check-timeout"},
	{"Agent", "instructions instructions-file tools schema mcp"},
	{"Model", "reasoning-effort temperature max-tokens context-window provider"},
	{"Spending and failure", "price total-tokens job-tokens max-steps retries max-failures"},
	{"Sandbox", "network allow-host package-caches read-only allow-read allow-write env max-memory max-processes max-temp no-sandbox"},
	{"Runtime", "runtime state-dir store runtimes runs-per-runtime start-timeout request-timeout verbose"},
	{"dsh", "cache-dir wheel profile patch"},
	{"Cluster", "nats cluster cluster-key nats-creds nats-nkey nats-ca nats-cert nats-key"},
}

func init() { cobra.AddTemplateFunc("groupFlags", groupFlags) }

// groupFlags replaces the one list of flags in cobra's help.
func groupFlags(all *pflag.FlagSet) string {
	var sections []string
	for _, group := range flagGroups {
		var set pflag.FlagSet
		for name := range strings.FieldsSeq(group.names) {
			if flag := all.Lookup(name); flag != nil {
				set.AddFlag(flag)
			}
		}
		if set.HasFlags() {
			sections = append(sections, group.title+" flags:\n"+set.FlagUsages())
		}
	}
	return strings.Join(sections, "\n")
}

// positiveFlags are the numbers for which 0 would be taken as no limit, or as the default.
var positiveFlags = strings.Fields("parallel limit repeat total-tokens job-tokens max-steps runs-per-runtime check-timeout idle")

// checkValues refuses the values that no flag takes. Empty text is nearly always
// an unset shell variable, which must not choose another session, store or check.
func checkValues(set *pflag.FlagSet) (err error) {
	set.Visit(func(flag *pflag.Flag) {
		list, isList := flag.Value.(pflag.SliceValue)
		switch value, isText := flag.Value.String(), flag.Value.Type() == "string"; {
		case isText && strings.TrimSpace(value) == "", isList && (value == "[]" || slices.Contains(list.GetSlice(), "")):
			err = fmt.Errorf("--%s is empty", flag.Name)
		case !isText && strings.HasPrefix(value, "-"):
			err = fmt.Errorf("--%s is negative", flag.Name)
		case !isText && (value == "NaN" || value == "+Inf"):
			err = fmt.Errorf("--%s must be a number from 0 up", flag.Name)
		case (value == "0" || value == "0s") && slices.Contains(positiveFlags, flag.Name):
			err = fmt.Errorf("--%s must be above 0", flag.Name)
		}
	})
	return err
}

// givenFlag returns the first of these flags that the user has set, as the user wrote it, or "" if none is set.
func givenFlag(set *pflag.FlagSet, names ...string) string {
	for _, name := range names {
		if set.Changed(name) {
			return "--" + name
		}
		if name == "store" && os.Getenv(environ.Store) != "" {
			return environ.Store
		}
	}
	return ""
}

// refuseFlags returns an error if one of these flags is set. Its text is the flag, and then why.
func refuseFlags(set *pflag.FlagSet, why string, names ...string) error {
	if flag := givenFlag(set, names...); flag != "" {
		return usagef("%s %s", flag, why)
	}
	return nil
}

// flagNames returns the names of the flags in set, other than except.
func flagNames(set *pflag.FlagSet, except ...string) (names []string) {
	set.VisitAll(func(flag *pflag.Flag) { names = append(names, flag.Name) })
	return slices.DeleteFunc(names, func(name string) bool { return slices.Contains(except, name) })
}

// A textFlag is a pair of flags, --NAME TEXT and --NAME-file FILE.
type textFlag struct{ name, text, path string }

func (f *textFlag) register(set *pflag.FlagSet, name, usage string) {
	f.name = name
	set.StringVar(&f.text, name, "", usage)
	set.StringVar(&f.path, name+"-file", "", "read --"+name+" from `FILE`")
}

// load sets text from the file, if one is given.
func (f *textFlag) load() error {
	switch named, err := os.Stat(strings.TrimPrefix(f.text, "@")); {
	case f.text != "" && f.path != "":
		return fmt.Errorf("give --%s or --%[1]s-file, not both", f.name)
	case err == nil && !named.IsDir():
		return fmt.Errorf("--%s takes the text itself, and %q names a file: use --%[1]s-file", f.name, f.text)
	case !utf8.ValidString(f.text):
		return fmt.Errorf("--%s is not UTF-8", f.name)
	case f.path == "":
		return nil
	}
	text, err := readTextFile(f.path)
	if err != nil {
		return fmt.Errorf("--%s-file: %w", f.name, err)
	} else if strings.TrimSpace(text) == "" {
		return fmt.Errorf("--%s-file: %s is empty", f.name, f.path)
	}
	f.text = strings.TrimRight(strings.ReplaceAll(text, "\r\n", "\n"), "\n")
	return nil
}

func readTextFile(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	return jobs.ReadText(file)
}
