package mcptools_test

import (
	"context"
	"log"
	"os/exec"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/mcptools"
)

func ExampleConnect() {
	server, err := mcptools.Connect(context.Background(), mcptools.Config{Name: "tickets", Command: "tickets-server"})
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()

	agent := harness.Agent{Instructions: "You sort support tickets.\n\n" + server.Instructions(), Tools: server.Tools()}
	_ = harness.WithAgent(agent) // an option for any run
}

func ExampleList() {
	ctx := context.Background()
	client := mcp.NewClient(&mcp.Implementation{Name: "support", Version: "1"}, nil)
	session, err := client.Connect(ctx, &mcp.CommandTransport{Command: exec.Command("tickets-server")}, nil)
	if err != nil {
		log.Fatal(err)
	}
	defer session.Close()

	tools, err := mcptools.List(ctx, session, "tickets")
	if err != nil {
		log.Print(err)
		return
	}
	agent := harness.Agent{Instructions: "You sort support tickets.", Tools: tools}
	_ = harness.WithAgent(agent) // an option for any run
}
