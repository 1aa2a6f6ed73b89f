package main

import (
	"fmt"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/spf13/cobra"

	"github.com/mcplimit/mcplimit/internal/cli/cmdline"
	"github.com/mcplimit/mcplimit/internal/cli/push"
)

func newPushCommand() *cobra.Command {
	var file string
	var insecure bool
	cmd := &cobra.Command{
		Use:   "push REF",
		Short: "Publish the module as an OCI image",
		Long: `Publish the module as an OCI image that Istio and Envoy Gateway can pull, using the login
that "docker login" stored. Prints the reference with its digest, ready for --image.`,
		Example: `  mcplimit push ghcr.io/acme/mcplimit:1.0
  mcplimit generate istio policy.yaml --selector istio=ingressgateway \
    --image "$(mcplimit push ghcr.io/acme/mcplimit:1.0)"`,
		Args:              cmdline.ExpectArgs("REF"),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			var options []name.Option
			if insecure {
				options = append(options, name.Insecure)
			}
			tag, err := push.ParseTag(args[0], options...)
			if err != nil {
				return err
			}
			module, err := readModule(file)
			if err != nil {
				return err
			}
			reference, err := push.PublishModule(cmd.Context(), tag, module)
			if err != nil {
				return err
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), reference)
			return err
		},
	}
	cmd.Flags().StringVar(&file, "module", "", "push this `FILE` in place of the built-in module")
	cmd.Flags().BoolVar(&insecure, "insecure", false, "allow a registry that speaks plain HTTP")
	return cmd
}
