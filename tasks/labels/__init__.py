"""Examples and the types of label: class names, entity tags, spans, trees and lemmas."""
