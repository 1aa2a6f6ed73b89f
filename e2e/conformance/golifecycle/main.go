// Command golifecycle is the client and the server of lifecycle_test.go on the Go SDK.
//
// Usage: golifecycle client | golifecycle server TOOL...
package main

import (
	"fmt"
	"log"
	"net"
	"net/http"
	"os"

	"github.com/mcplimit/mcplimit/e2e/harness"
)

func main() {
	var handler http.Handler = new(client)
	if os.Args[1] == "server" {
		handler = newServerHandler(os.Args[2:])
	}
	listener := harness.Must(net.Listen("tcp", "127.0.0.1:0"))
	fmt.Println("listening", listener.Addr())
	log.Fatal(http.Serve(listener, handler))
}
