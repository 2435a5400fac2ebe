"""LitServe with one API process and one inference process, which is the fewest that it runs."""

import litserve
from work import PORT, adjust


class Adjusted(litserve.LitAPI):
    def predict(self, request):
        indices, confidences = adjust(request["logits"])
        return {"indices": indices.tolist(), "confidences": confidences.tolist()}


if __name__ == "__main__":
    server = litserve.LitServer(Adjusted(), accelerator="cpu")
    server.run(host="127.0.0.1", port=PORT, log_level="warning", generate_client_file=False)
