NAMES = ["<script>alert(1)</script>", "$x$", "[red]", "=1+1", 'it\'s "so"', "_hidden", "性別 пол"]
COMPARED = [NAMES[0], NAMES[1], NAMES[3], NAMES[5]]
