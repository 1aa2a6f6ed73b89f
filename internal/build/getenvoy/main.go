// Command getenvoy prints the path of a pinned Envoy under .tools, and downloads it first if it is missing.
//
//	getenvoy [VERSION]
package main

import (
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/mcplimit/mcplimit/internal/envoybin"
)

func main() {
	log.SetFlags(0)
	version := envoybin.Latest
	if len(os.Args) > 1 {
		version = os.Args[1]
	}
	tools, err := filepath.Abs(".tools")
	if err != nil {
		log.Fatal(err)
	}
	binary, err := envoybin.Fetch(tools, version)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(binary)
}
