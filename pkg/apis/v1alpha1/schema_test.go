package v1alpha1_test

import (
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
)

type schema struct {
	Type       string            `json:"type"`
	Default    any               `json:"default"`
	Properties map[string]schema `json:"properties"`
	Items      *schema           `json:"items"`
}

// A field that the schema lacks would be dropped by the API server without a word.
func TestTheSchemaHasTheFieldsOfTheTypes(t *testing.T) {
	content, err := os.ReadFile("../../../manifests/instance-groups/crd.yaml")
	if err != nil {
		t.Fatal(err)
	}
	var crd struct {
		Spec struct {
			Versions []struct {
				Schema struct{ OpenAPIV3Schema schema }
			}
		}
	}
	if err := yaml.Unmarshal(content, &crd); err != nil {
		t.Fatal(err)
	}
	root := crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties
	compare(t, "spec", reflect.TypeFor[v1alpha1.Spec](), root["spec"])
	compare(t, "status", reflect.TypeFor[v1alpha1.Status](), root["status"])

	spec := root["spec"].Properties
	if spec["maxAttempts"].Default != float64(v1alpha1.DefaultMaxAttempts) ||
		spec["serverGroupPolicy"].Default != v1alpha1.DefaultServerGroupPolicy {
		t.Error("the schema's defaults are not the code's")
	}
}

func compare(t *testing.T, path string, goType reflect.Type, s schema) {
	t.Helper()
	switch {
	case goType.Kind() == reflect.Pointer:
		compare(t, path, goType.Elem(), s)
	case goType.Kind() == reflect.Slice && s.Items != nil:
		compare(t, path+"[]", goType.Elem(), *s.Items)
	case goType.Kind() == reflect.Struct && goType.Name() != "Time":
		var names []string
		for _, field := range reflect.VisibleFields(goType) {
			if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" {
				names = append(names, name)
				compare(t, path+"."+name, field.Type, s.Properties[name])
			}
		}
		if want := slices.Sorted(maps.Keys(s.Properties)); !slices.Equal(slices.Sorted(slices.Values(names)), want) {
			t.Errorf("%s has the fields %v in Go and %v in the schema", path, names, want)
		}
	default:
		want := map[reflect.Kind]string{
			reflect.String: "string", reflect.Struct: "string", reflect.Bool: "boolean", reflect.Int32: "integer",
			reflect.Int64: "integer",
		}[goType.Kind()]
		if s.Type != want {
			t.Errorf("%s is %s in Go and %q in the schema", path, goType, s.Type)
		}
	}
}
