package fairness

import (
	"fmt"
	"strings"
)

const listTools = `{"jsonrpc":"2.0","id":1,"method":"tools/list"}`

var echo = formatToolCall(1, "echo")

func formatToolCall(id int, tool string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{"name":%q}}`, id, tool)
}

// formatLargeEcho returns a call of exactly size bytes. The tool's name comes last, so that the decision waits for the
// whole body.
func formatLargeEcho(size int) string {
	start := `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"arguments":{"text":"`
	end := `"},"name":"echo"}}`
	return start + strings.Repeat("x", size-len(start)-len(end)) + end
}

// resumedCall carries 6 KB of state beside its arguments, which the module must keep while it reads the message.
var resumedCall = `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"requestState":"` +
	strings.Repeat("s", 6000) + `","name":"echo"}}`

func formatResourceRead(id int, name string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,"method":"resources/read","params":{"uri":"file:///%s"}}`, id, name)
}

// maxBatch is the maximum number of messages that the module accepts in one batch.
const maxBatch = 100

// formatBatch joins the messages for the ids from 0 to size-1.
func formatBatch(size int, message func(id int) string) string {
	messages := make([]string, size)
	for id := range messages {
		messages[id] = message(id)
	}
	return "[" + strings.Join(messages, ",") + "]"
}

// formatResourceBatch is a full batch of reads, whose URIs are in no batch of another number.
func formatResourceBatch(number int) string {
	return formatBatch(maxBatch, func(id int) string { return formatResourceRead(id, fmt.Sprint(number*maxBatch+id)) })
}
