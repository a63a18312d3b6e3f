package host

import (
	"encoding/json"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// QuestionTool is offered to a run that has an OnQuestion.
var QuestionTool = wire.Tool{
	Name:        wire.QuestionTool,
	Description: "Asks the user, and waits for the answers. Use it when you cannot go on without a decision or a fact that only they have.",
	Parameters: json.RawMessage(`{"type": "object", "required": ["questions"], "properties": {"questions": {"type": "array", "items": {
		"type": "object", "required": ["id", "question"], "properties": {
			"id": {"type": "string", "description": "A name for the question, which its answer repeats."},
			"question": {"type": "string"},
			"header": {"type": "string", "description": "A title of a few words."},
			"multiSelect": {"type": "boolean", "description": "Whether several options may be chosen."},
			"options": {"type": "array", "items": {
				"type": "object", "required": ["label"], "properties": {"label": {"type": "string"}, "description": {"type": "string"}}}}}}}}}`),
}

// ErrNoAnswer is what the model is told of questions that were not answered.
var ErrNoAnswer = errors.New("the user gave no answer")

// ParseQuestions reads the arguments of a call of [QuestionTool].
func ParseQuestions(sessionID, callID, arguments string) (asked messages.Questions, err error) {
	isIncomplete := func(q wire.Question) bool { return q.ID == "" || q.Question == "" }
	if wire.Decode([]byte(arguments), &asked) != nil || len(asked.Questions) == 0 || slices.ContainsFunc(asked.Questions, isIncomplete) {
		return asked, errors.New("invalid arguments: questions must list objects with an id and a question")
	}
	asked.SessionID, asked.CallID = sessionID, callID
	return asked, nil
}

// AnswerTool returns the tool through which a run gives its typed answer.
func AnswerTool(schema json.RawMessage) wire.Tool {
	return wire.Tool{
		Name: wire.AnswerTool, Parameters: schema,
		Description: "Gives your final answer, and ends your turn. You must finish by calling it: a reply in text does not reach the user.",
	}
}

const (
	// AnswerRetries is how often the model is asked again for a typed answer.
	AnswerRetries = 3
	// AnswerReminder is what the model is told when it has ended its turn without one.
	AnswerReminder = "You have not given your answer. Call " + wire.AnswerTool + " with it now."
)

// ErrAnswerMissing is why a run fails whose model did not heed [AnswerReminder].
var ErrAnswerMissing = errors.New("the model did not call " + wire.AnswerTool)

var codeBlock = regexp.MustCompile("(?s)^```\\w*\n(.*)```$")

// AnswerIn returns what may be a typed answer in a reply's text. Models often write one there, in a code block or not.
func AnswerIn(reply string) string {
	return strings.TrimSpace(codeBlock.ReplaceAllString(strings.TrimSpace(reply), "$1"))
}
