NAMES = ["<script>alert(1)</script>", "$x$", "[red]", "=1+1", 'it\'s "so"', "_hidden", "性別 пол"]
