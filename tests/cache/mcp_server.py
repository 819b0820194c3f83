"""A real MCP server on stdio, whose tool answers in many text blocks."""

try:
    from mcp.server.mcpserver import MCPServer
except ImportError:  # its name in mcp 1, which the lowest dependencies bring
    from mcp.server.fastmcp import FastMCP as MCPServer

server = MCPServer("catalogue")


@server.tool(structured_output=False)
def catalogue() -> list[str]:
    """Lists the products."""
    return [f"Product {number} is in stock and will be sent within days. " * 12 for number in range(20)]


if __name__ == "__main__":
    server.run()
