// Package infra holds the nested templates, and the tests that tie them to the code and the docs.
package infra
