// Parses Markdown, writes it out again, and finds the same blocks in that.

#include "cmark-gfm.h"
#include "driver.h"

static int blocks(cmark_node *document) {
  int count = 0;
  for (cmark_node *node = cmark_node_first_child(document); node;
       node = cmark_node_next(node))
    count += cmark_node_get_type(node) != CMARK_NODE_HTML_BLOCK;
  return count;
}

int main(int argc, char **argv) {
  Input text = read_input(argc, argv);
  for (int width = 60; width < 120; ++width) {
    cmark_node *first = cmark_parse_document((char *)text.bytes, text.size, 0);
    char *written = cmark_render_commonmark(first, 0, width);
    cmark_node *second = cmark_parse_document(written, strlen(written), 0);
    CHECK(blocks(first) > 10 && blocks(first) == blocks(second));
    char *html = cmark_render_html(second, 0, NULL);
    print_hash(html, strlen(html));
    cmark_node_free(first), cmark_node_free(second), free(written), free(html);
  }
}
