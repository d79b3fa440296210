"""The source of a minimal MCP server on stdio."""

SERVER_SOURCE = """
import json, os, sys
print("a banner", flush=True)
for line in sys.stdin:
    request = json.loads(line)
    name = request.get("params", {}).get("name")
    if request["method"] == "initialize":
        result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
        result["serverInfo"] = {"name": "s", "version": "1"}
    elif request["method"] == "tools/list":
        names = ("where", "flood", "hang", "crash")
        result = {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in names]}
    elif name == "crash":
        sys.exit(1)
    elif name in ("where", "flood"):
        text = f"{os.getcwd()} {os.environ['MODE']}" if name == "where" else "x" * 100_000
        result = {"content": [{"type": "text", "text": text}]}
    else:
        continue
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""
