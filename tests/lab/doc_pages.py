"""Taking examples out of the documentation, to run them."""
import re


def blocks(page, heading, language):
    """The code under a heading of the manual."""
    section = re.split(r"(?m)^##+ ", page.read_text().split(f"# {heading}\n")[1])[0]
    return re.findall(rf"(?s)```{language}\n(.*?)```", section)
