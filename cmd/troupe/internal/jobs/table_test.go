package jobs

import (
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/must"
)

func TestASavedTableReadsAsACleanOne(t *testing.T) {
	const clean = "repo,prompt\nr1,\"Fix a, b; \"\"c\"\"\n{\"\"x\"\": 1}\"\n007,Say \"hi\"\n"
	with := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(clean) }
	separated := func(by string) string { return with("repo,", "repo"+by, "r1,", "r1"+by, "007,", "007"+by) }
	for kind, text := range map[string]string{
		"clean":         clean,
		"Windows":       "\uFEFF" + with("\n", "\r\n"),
		"semicolons":    separated(";"),
		"tabs":          separated("\t"),
		"bars":          separated("|"),
		"spaces":        separated(", "),
		"sep line":      "sep=;\n" + separated(";"),
		"title":         "Jobs for March\nExported 2024-03-01,\n\n" + clean,
		"padded title":  "\"Jobs, by repo\";;\n;;\n" + separated(";"),
		"blank rows":    "\n" + with("007", ",\n\n \n007") + ",\n",
		"empty columns": with("prompt\n", "prompt,,\n", "}\"\n", "}\",,\n", "\"hi\"", "\"hi\",,"),
		"margin":        with("repo", ",repo", "r1", ",r1", "007", ",007"),
		"header":        with("repo,prompt", " repo , PROMPT "),
		"fenced":        "```csv\n" + clean + "```\n",
		"joined":        with("007", "repo,prompt\n007"),
	} {
		for _, name := range []string{"j.csv", "j.tsv", "j.txt", "stdin"} {
			t.Run(kind+" "+name, func(t *testing.T) {
				if strings.HasSuffix(kind, "title") && !strings.HasSuffix(name, "sv") {
					must.Contain(t, refusal(name, text, Options{}), "looks like JSON or a table's header")
					return
				}
				jobs := read(t, name, text, Options{})
				must.Equal(t, brief(jobs), "[{1 Fix a, b; \"c\"\n{\"x\": 1} } {2 Say \"hi\" }]")
				must.Equal(t, string(jobs[1].Input), `{"repo":"007","prompt":"Say \"hi\""}`)
			})
		}
	}
}

func TestSkippedTitlesAreReported(t *testing.T) {
	for text, want := range map[string]int{"Jobs\n\nid,prompt\n1,a": 3, "\nid,prompt\n1,a": 0} {
		header := 0
		must.Get(Read(strings.NewReader(text), "j.csv", Options{OnTitle: func(line int) { header = line }}))
		must.Equal(t, header, want)
	}
}

func TestOtherTables(t *testing.T) {
	for text, want := range map[string]string{
		"Prompt\nFix a, b; c\n\"Say \"\"hi\"\", twice\"":        `[{1 Fix a, b; c } {2 Say "hi", twice }]`,
		"| id | prompt |\n|---|---|\n| a | Fix it, now |":       "[{a Fix it, now }]",
		"| id | prompt |\n|:-:|-|\n| a | b |":                   "[{a b }]",
		",id,prompt\n0,a,b":                                     "[{a b }]",
		"prompt,id,session\na,\nb,x,s":                          "[{1 a } {x b s}]",
		"id\tprompt\n1\ta, b, c, d\n2\te, f, g, h":              "[{1 a, b, c, d } {2 e, f, g, h }]",
		"ID, Prompt, Expected answer\n1, What is it?, A prompt": "[{1 What is it? }]",
	} {
		must.Equal(t, readJobs(t, "stdin", "", text), want)
		must.Equal(t, readJobs(t, "j.csv", "", text), want)
	}
	must.Equal(t, readJobs(t, "stdin", "csv", "+--+--+\n| id | prompt |\n+--+--+\n| a | b |\n+--+--+"), "[{a b }]")
}

func TestPromptsWithSeparatorsAreText(t *testing.T) {
	for _, text := range []string{
		"Hello, world\nGoodbye, world",
		"Fix a, b and c\nRename x, y and z\nList one, two",
		"Define these: answer, prompt, reply\nCompare input, prompt, output",
		"Compare input, prompt, output\nThen say which, if any, is best",
		"What is 1,000 + 1?\nWhat is 2,000 + 2?",
		"Run ls | wc\nRun cat a | sort",
		"Run it; say why\nTest it; say how",
		"Sum 1,2,3\nSum 4,5,6",
		"Say hi\nCompare input, prompt, output\napple,pear",
		"\"Hello\" in French\n\"Goodbye, then\" in German",
		"[1] Summarise\n[draft] Fix it",
		"Say hi\nSay bye\nRename these columns: id,prompt,answer\nSort a,b,c",
		"Rename these columns: id,prompt,answer\nSort a,b,c",
		"Say hi\nExplain this line: {\"a\": 1}",
		"你好,请总结这个文件的内容\n谢谢,请修复所有失败的测试",
		"Say hi\nprompt\nSay bye",
		"Say hi\nSort a,prompt,b\nSay bye",
		"Say hi\nid,prompt,answer\nSay bye",
		"Explain this line:\n{\"a\": 1}",
		"apple\npear",
		"Fix a, then b\n---\nFix c",
	} {
		lines := strings.Split(text, "\n")
		jobs := read(t, "prompts.txt", text, Options{})
		must.Equal(t, len(jobs), len(lines))
		for i, job := range jobs {
			must.Equal(t, job.Prompt, lines[i])
		}
	}
}

func TestJSONOrATableBelowOtherLinesIsNotTakenForPrompts(t *testing.T) {
	for _, text := range []string{
		"# my jobs\n" + `{"prompt":"a"}`,
		"// my jobs\n[\n" + `{"prompt":"a"}]`,
		"Jobs for March\nTask ID,Prompt\n1,a",
		"Jobs for March\n\"id\"\t\"prompt\"\n1\ta",
	} {
		must.Contain(t, refusal("stdin", text, Options{}), "stdin, line 2: ", "--format text")
		must.Equal(t, len(read(t, "stdin", text, Options{Format: "text"})), strings.Count(text, "\n")+1)
	}
	must.Contain(t, refusal("stdin", "Bugs\nrepo,issue\nr,a", Options{Template: must.Get(ParseTemplate("Fix {{.issue}}"))}), "stdin, line 2: this looks like")
}

func TestBadTablesAreNeverText(t *testing.T) {
	for text, says := range map[string]string{
		"instance_id,problem_statement\na,Fix it":               `line 2: the column "prompt" is missing: add it, or make the prompt with --template`,
		"Name;What to do\na;Fix it":                             `"Name" "What to do"`,
		"URL,What to do?\nhttp://a/b,Fix it":                    `"URL" "What to do?"`,
		"name,Cost ($)\nAnn Lee,2":                              `"Cost ($)" "name"`,
		"| Repo | What is wrong |\n|---|---|\n| r | It fails |": `"Repo" "What is wrong"`,
		" repo | what is wrong\n-----+---\n r | It fails":       `"repo" "what is wrong"`,
		"name, description\nr, Fix it":                          `"description" "name"`,
		"repo,issue":                                            "has no jobs",
		"repo, task\nr, Fix it":                                 `"repo" "task"`,
		"Fix this\tr1\nFix that\tr2":                            "first row must name its columns",
		"id,text,kind\na,b,prompt\nc,d,e":                       `"prompt" is missing`,
		"id,prompt\n1,Fix a, b":                                 "line 2: the header on line 1 has 2 cells, but this row has 3",
		"id,prompt,,\n1,Fix a, b,":                              "line 2: the header on line 1 has 2 cells, but this row has 3",
		"id,prompt\n1,a\n2,\"b\n3,c\n":                          "line 3: a cell that starts with a quote",
		"id,prompt\n1,\"a\n2,b\n3,\"c\"\n":                      "line 2: a cell that starts with a quote",
		"prompt,repo\nFix the\nbug,r":                           "line 2: the header on line 1 has 2 cells, but this row has 1",
		"编号,问题\n1,请修复":                                          `"编号" "问题"`,
		"prompt,Prompt\na,b":                                    `line 1: two columns are named "prompt"`,
		"id,prompt\n1,\"a\nb\"\n2,\n":                           "line 4: ",
		"id,prompt\n1,caf\xe9":                                  "line 2: not UTF-8",
	} {
		for _, name := range []string{"j.csv", "j.txt"} {
			got := refusal(name, text, Options{})
			must.Contain(t, got, says)
			must.NotContain(t, got, "--format")
		}
	}
}

func TestATableWithoutAHeaderIsRefused(t *testing.T) {
	for _, text := range []string{"https://a.example/b,Fix this\ngit@a.example:c,Fix that", "1,Fix this\n2,Fix that", "Jobs\n\nname,job\na,Fix it"} {
		must.Contain(t, refusal("j.csv", text, Options{}), "first row must name its columns")
	}
}
